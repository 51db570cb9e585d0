"""Steps and captures from Playwright for Python, which is optional and so never imported here.

Its sync and async APIs are served by one set of coroutines: see `calls`.
"""
