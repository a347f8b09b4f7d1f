"""Alertmanager's routes, and the text of Slack and PagerDuty notifications."""
