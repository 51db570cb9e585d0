apiVersion: v2
name: testlake
description: Keeps the evidence of test runs in your bucket, and answers questions about it
version: 0.1.0
appVersion: 0.1.0
