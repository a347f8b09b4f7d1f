"""The hardware alerts that apply to every vendor. They read only per-card records."""
