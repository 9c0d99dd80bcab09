"""Running a pack's code: one interface for generation, the gate and evaluation."""
