"""NVIDIA's GPU models (`models.csv`) and XID error codes (`xids.csv`)."""
