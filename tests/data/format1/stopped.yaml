extends: line.yaml
params: {epochs: 6}
select: {maximize: slope}
keep: all
