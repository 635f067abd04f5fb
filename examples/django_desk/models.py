from django.db import models


class Ticket(models.Model):  # type: ignore[misc]
    id = models.BigIntegerField(primary_key=True)
    team = models.CharField(max_length=20)
