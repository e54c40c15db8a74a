"""The stream consumer that tags new pages, and retrains as tagged pages arrive."""
