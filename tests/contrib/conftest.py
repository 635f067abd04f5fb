import django
import pymysql
import pytest
from django.conf import settings
from django.db import connections
from prometheus_client import CollectorRegistry

from decision.contrib.django import layer_from_settings


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def project(monkeypatch, registry):
    """Gives this process a Django project with these databases and settings, and its layer."""
    pymysql.install_as_MySQLdb()
    if not settings.configured:
        settings.configure()
        django.setup()
    layers = []

    def make(databases, **written):
        monkeypatch.setitem(
            vars(connections), "settings", connections.configure_settings(databases)
        )
        for name, value in written.items():
            monkeypatch.setattr(settings, name, value, raising=False)
        layers.append(layer_from_settings(registry=registry))
        return layers[-1]

    yield make
    for layer in layers:
        layer.close()
    for connection in connections.all(initialized_only=True):
        connection.close()
        del connections[connection.alias]
