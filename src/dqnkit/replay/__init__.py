"""Experience replay: one ring of rows, and samplers that know only row numbers."""
