"""Makes rows of the catalogue, and the table and the page that are written from them."""
