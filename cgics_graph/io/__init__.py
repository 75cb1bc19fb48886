"""Images, masks and annotation formats, in and out."""
