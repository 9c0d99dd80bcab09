"""The published table in other harnesses' formats: one projection, a writer a format, and a read-back."""
