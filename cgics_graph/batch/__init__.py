"""Labelling a folder: resumable, on one machine or many, with a person's word above the model's.

Each group of modules builds on those before it.

- The store: `records` (what is stored), `spilling`, `changes` (all-or-none writes), `index`, `migration`, `folder`.
- Photos and their objects: `photos`, `matching`, `following`, `pictures`, `marks`, `saving`.
- A person's work, with no model: `edits`, `export`, `classes`, `reviewing`, `references`, `publishing`.
- With a model: `teaching`, `beginning`, `labelling`, `workers`, `pipeline`, `predictions`, `job`, `improve`.

There are three locks, taken in this order: a job's, held for hours; the export's; and the records', for moments.
"""
