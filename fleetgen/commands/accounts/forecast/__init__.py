"""The logic of `forecast`: daily demand, its range, the day when capacity may run out, and a backtest."""
