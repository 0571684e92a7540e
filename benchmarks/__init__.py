"""Real processes with default settings, beside their peers. docs/performance.md gives the method."""
