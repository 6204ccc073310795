"""LinearSVC and LinearSVR: models that hold weights, and no training row."""
