"""Evaluation: a driver records episodes, a pure function scores them, and reports sum the scores up."""
