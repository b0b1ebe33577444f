"""Whole jobs, made of the packages below this one."""
