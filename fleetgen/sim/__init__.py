"""The simulator: it turns a simulated cluster into scraped samples. It opens no socket and reads no clock."""
