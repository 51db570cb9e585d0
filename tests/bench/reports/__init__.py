"""Made-up test reports in every format that testlake imports."""
