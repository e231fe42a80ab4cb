{{- $site := lookup "v1" "ConfigMap" .Release.Namespace "site" }}
{{- $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata:
  name: login
stringData:
  password: {{ $password | quote }}
  url: {{ printf "db://shop:%s@%s" $password .Values.host | quote }}
