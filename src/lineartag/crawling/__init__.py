"""Parsing of URLs, pages and feeds, and duplicate detection: the parts of crawling that do no I/O."""

import warnings

# trafilatura imports urllib3's SOCKS module for its own downloader, which is never used here.
warnings.filterwarnings("ignore", "SOCKS support in urllib3")
