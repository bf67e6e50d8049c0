"""Array functions for label shift: reweighting, truncation and class prior estimation."""
