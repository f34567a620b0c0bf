package pages

import (
	"cmp"
	"net/http"
	"strings"
)

// An example is a curl command for an operation, and the answer to it if the document gives one.
type example struct{ Request, Status, Response string }

// newExample uses the document's own example. Without one, the command has a variable for each required parameter.
func newExample(op operation, given map[string]node) example {
	target, separator := op.Path, "?"
	for _, parameter := range op.Parameters {
		switch variable := "$" + strings.ToUpper(parameter.Name); {
		case parameter.In == "path":
			target = strings.Replace(target, "{"+parameter.Name+"}", variable, 1)
		case parameter.In == "query" && parameter.Required:
			target, separator = target+separator+parameter.Name+"="+variable, "&"
		}
	}
	command := "curl "
	if op.Method != http.MethodGet {
		command += "-X " + op.Method + " "
	}
	lines := []string{command + `"$SOUK_URL` + cmp.Or(given["target"].String(), target) + `"`}
	if op.Credentials != nil {
		lines = append(lines, `-H "Authorization: Bearer $TOKEN"`)
	}
	if op.Body != nil {
		body := "@body.json"
		if given["request"] != nil {
			body = "'" + given["request"].indented() + "'"
		}
		lines = append(lines, "-H 'Content-Type: application/json'", "--data "+body)
	}
	return example{Request: strings.Join(lines, " \\\n  "), Status: given["status"].String(), Response: given["response"].indented()}
}
