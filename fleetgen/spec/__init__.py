"""The spec: its schema, and the frozen types that it resolves to. Reading files is the job of `fleetgen.load`."""
