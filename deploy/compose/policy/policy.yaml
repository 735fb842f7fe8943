# Read again whenever it changes. Shadow only records: go on to soft, then enforce, when the dashboards agree.
version: first
mode: shadow
