"""A package, so that the browser is closed when these tests end: Playwright keeps an event loop running till then."""
