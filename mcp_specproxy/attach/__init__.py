"""Attachments: results of speculations that are added to a reply, so that the model need not ask for them."""
