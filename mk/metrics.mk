# The tests load the status page in a browser, and read the text with Prometheus's own parser.
PACKAGES += chromium python3-prometheus-client
