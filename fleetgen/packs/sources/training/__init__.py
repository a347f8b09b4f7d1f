"""Distributed training jobs: stragglers and hangs. Nothing more is scraped: jobs are known by their pods' labels."""
