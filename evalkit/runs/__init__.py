"""Plans, estimates, the engine that carries them out, and the tables that result."""
