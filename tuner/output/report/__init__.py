"""A study, or several side by side, as one HTML file that works offline."""

from tuner.output.report.page import write_comparison, write_report

__all__ = ["write_comparison", "write_report"]
