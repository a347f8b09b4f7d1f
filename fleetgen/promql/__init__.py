"""PromQL: writing it as text (`text`), parsing it (`tree`) and following its labels (`flow`)."""
