"""An HTTP server with LibreTranslate's API. It needs the extra `serve`."""
