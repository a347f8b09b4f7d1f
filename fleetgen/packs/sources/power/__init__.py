"""Rack power, from PDUs through snmp_exporter."""
