"""Decisions from results: comparison, promotion, meta-evaluation and routing."""
