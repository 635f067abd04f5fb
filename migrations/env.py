"""Run by `decision db upgrade`, which supplies a locked connection, or a URL for `--sql`."""

from alembic import context

supplied = context.config.attributes
context.configure(
    connection=supplied.get("connection"),
    url=supplied.get("url"),
    version_table=supplied["version_table"],
    literal_binds=context.is_offline_mode(),
)
with context.begin_transaction():
    context.run_migrations()
