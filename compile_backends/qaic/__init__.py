"""Qualcomm Cloud AI 100, through QEfficient."""
