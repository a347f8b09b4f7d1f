"""The logic of `bench`, which sweeps the load on an OpenAI-compatible endpoint."""
