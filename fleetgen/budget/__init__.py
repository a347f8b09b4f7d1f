"""What a plan takes to run: series, memory, disk and money."""
