"""Run by `decision db upgrade`, which supplies a locked connection, or a URL for `--sql`."""

from alembic import context

supplied = context.config.attributes
context.configure(
    connection=supplied.get("connection"),
    url=supplied.get("url"),
    version_table=supplied["version_table"],
    literal_binds=context.is_offline_mode(),
)
if context.is_offline_mode():
    # SQLite has had RETURNING only since 3.35, and a script has no use for it.
    context.get_context().dialect.insert_returning = False
with context.begin_transaction():
    context.run_migrations()
