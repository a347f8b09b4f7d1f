"""dcgm-exporter: its versions, fields, settings and scrape."""
