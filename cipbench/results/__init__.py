"""From records to rows: which belong together, how they rank, and whether one has regressed."""
