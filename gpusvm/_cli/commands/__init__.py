"""What each command does and prints: a module of its name, with a function `run`."""
