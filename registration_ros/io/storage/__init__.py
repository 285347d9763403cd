"""The files that bags are kept in. Each reader gives what a file holds, even one that was never closed."""
