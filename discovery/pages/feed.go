package pages

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/terminal"
)

const versionsPerFeed = 50

// An atomFeed is a listing's latest versions, as RFC 4287 defines it. Atom's default type is plain text, so no reader takes a seller's words for markup.
type atomFeed struct {
	XMLName xml.Name    `xml:"http://www.w3.org/2005/Atom feed"`
	ID      string      `xml:"id"`
	Title   string      `xml:"title"`
	Updated time.Time   `xml:"updated"`
	Author  string      `xml:"author>name"`
	Links   []atomLink  `xml:"link"`
	Entries []atomEntry `xml:"entry"`
}

type atomEntry struct {
	ID      string    `xml:"id"`
	Title   string    `xml:"title"`
	Updated time.Time `xml:"updated"`
	Link    atomLink  `xml:"link"`
	Content string    `xml:"content"`
}

type atomLink struct {
	Rel  string `xml:"rel,attr"`
	Href string `xml:"href,attr"`
}

func feedPath(listing uuid.UUID) string { return "/listings/" + listing.String() + "/feed.atom" }

func (s *site) feed(c *gin.Context) error {
	item, err := s.Catalog.Get(c.Request.Context(), c.Param("id"))
	if err != nil {
		return err
	}
	listing := item.Souk.Listings[0]
	events, err := s.events(c.Request.Context(), listing.ID, max(listing.Version-versionsPerFeed, 0), listing.Version)
	if err != nil {
		return err
	}
	page := baseURL(c) + "/listings/" + listing.ID.String()
	feed := atomFeed{
		ID: listing.ID.URN(), Title: terminal.Text("Changes to " + item.Resource), Updated: item.LastUpdated.UTC(), Author: "Souk",
		Links: []atomLink{{"self", baseURL(c) + feedPath(listing.ID)}, {"alternate", page}},
	}
	for _, e := range slices.Backward(events) {
		feed.Entries = append(feed.Entries, atomEntry{
			// After a restore, a version's number may be used again. Its record is never the same.
			ID:    uuid.NewSHA1(listing.ID, e.Record).URN(),
			Title: e.Title, Updated: e.CreatedAt, Link: atomLink{"alternate", fmt.Sprintf("%s?version=%d#v%[2]d", page, e.Version.Version)},
			Content: terminal.Text(strings.Join(append([]string{fmt.Sprintf("Version %d.", e.Version.Version)}, e.Sentences(s.pricesOn(listing.Network))...), " ")),
		})
	}
	body, err := xml.Marshal(feed)
	if err != nil {
		return err
	}
	c.Header("Content-Type", "application/atom+xml; charset=utf-8")
	c.Header("Content-Security-Policy", contentPolicy)
	c.Header("Cache-Control", "no-cache")
	c.Header("ETag", `"`+logformat.Digest(body).String()+`"`)
	http.ServeContent(c.Writer, c.Request, "", time.Time{}, bytes.NewReader(append([]byte(xml.Header), body...)))
	return nil
}
