"""structlog events, sent to the standard `cgics_graph` logger and so never to standard output."""

import logging

import structlog

log = structlog.wrap_logger(logging.getLogger("cgics_graph"), wrapper_class=structlog.stdlib.BoundLogger)
