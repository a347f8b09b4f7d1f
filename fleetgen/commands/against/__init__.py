"""`check --against`: finds what the queries that a team already has would lose under the output."""
