project: sample
