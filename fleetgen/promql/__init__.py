"""PromQL: writing it (`text`), parsing it (`tree`), following its labels (`flow`) and its versions (`dialects`)."""
