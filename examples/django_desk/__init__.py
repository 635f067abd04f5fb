"""A Django project whose outcomes follow `atomic()`.

export DJANGO_SETTINGS_MODULE=examples.django_desk.settings
python -m django migrate --run-syncdb
python -m django runserver
curl localhost:8000/tickets -d id=1 -d text="Please refund me"
python -m django decision report TICKET_ROUTING
"""
