from django.core.management.utils import get_random_secret_key

SECRET_KEY = get_random_secret_key()  # The example signs nothing.
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "examples.django_desk.views"
INSTALLED_APPS = ["decision.contrib.django", "examples.django_desk"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "desk.sqlite3"}}

DECISION = {"mode": "SHADOW", "shared-database": True}
DECISION_DATABASE = "default"
