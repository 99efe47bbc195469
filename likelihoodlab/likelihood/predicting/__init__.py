"""The distribution of new data: simulation, CDFs and expectations."""
