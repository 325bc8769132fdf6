"""Simulates what trials gain, and how often they are wrong: python -m benchmarks.simulation --help"""
