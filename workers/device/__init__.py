"""The only code that runs inside an engine, which finds this folder on its PYTHONPATH.

It alone may import vLLM and torch. It imports nothing of perfci's, and runs on Python 3.9.
"""
